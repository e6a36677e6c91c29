// Keeps the view in the address, after the #. It uses names, so it still works when the report is written again.
const PLACE = ["operator", "device", "timer", "cache"];

// The sections that the reader has changed or followed a link to, the latest first.
let visited = [];

function addressOf(section, size, view = {}) {
  const parts = Object.entries({ ...section.place, size: size.label, ...view }).filter(([, value]) => value);
  // These two need no escape within a value, and a size or a filter is full of them.
  return `#${new URLSearchParams(parts)}`.replaceAll("%3D", "=").replaceAll("%2C", ",");
}

function remember(section) {
  document.getElementById("not-found").hidden = true;
  visited = distinct([section, ...visited]);
  const views = visited.map((each) => addressOf(each, each.size, each.table.view).slice(1));
  history.replaceState(null, "", `#${views.join("&")}`);
}

// Returns the views in the address, one for each section. A second `operator` starts the second view.
function viewsInAddress() {
  const views = [{}];
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    if (name === "operator" && views.at(-1).operator) views.push({});
    views.at(-1)[name] = value;
  }
  return views.filter((view) => view.operator);
}

// Shows a view and returns its section, or nothing if the report lacks the section or the size.
function openView(sections, wanted) {
  const agrees = (place) => Object.entries(place).every(([part, value]) => (wanted[part] ?? value) === value);
  const section = sections.find(({ place }) => agrees(place));
  const size = wanted.size ? section?.sizes.find(({ label }) => label === wanted.size) : section?.largest;
  if (size) section.show(size, wanted);
  return size && section;
}

// Shows the views in the address, and scrolls to the first.
function openAddress(sections) {
  const notice = Object.assign(document.getElementById("not-found"), { hidden: true });
  const linked = sections.find(({ root }) => location.hash === `#${root.id}`);
  if (linked?.size) return remember(linked);
  const views = viewsInAddress();
  if (!views.length) return;

  const opened = views.map((view) => openView(sections, view));
  visited = distinct([...opened.filter(Boolean), ...visited]);
  const missing = views.find((_, index) => !opened[index]);
  if (missing) {
    const named = [...PLACE, "size"].map((part) => missing[part]).filter(Boolean).join(" ");
    notice.textContent = `The address asks for ${named}, which is not in this report.`;
    notice.hidden = false;
    return notice.scrollIntoView();
  }
  const [section] = opened;
  remember(section);
  const narrowed = Object.values(section.table.view).some(Boolean);
  section.root.querySelector(narrowed ? ".ranking" : ".picker").scrollIntoView();
}
