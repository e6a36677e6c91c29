// Keeps the sections' views in the address, after the #. It uses names, so it still works when the report is written again.
const PLACE = ["operator", "device", "timer", "cache"];
// The sections that the reader has changed or followed a link to, the latest first.
let visited = [];
// Marks an entry of the history. When the reader returns to one, the browser restores the place where they left it.
const SEEN = "seen";

function textOfView(section, size, view) {
  const parts = Object.entries({ ...section.place, size: size.label, ...view }).filter(([, value]) => value);
  // These two need no escape within a value, and a size or a filter is full of them.
  return `${new URLSearchParams(parts)}`.replaceAll("%3D", "=").replaceAll("%2C", ",");
}

// Returns the address of this view, followed by the present views of the other visited sections.
function addressOf(section, size, view = {}) {
  const others = visited.filter((each) => each !== section).map((each) => textOfView(each, each.size, each.table.view));
  return `#${[textOfView(section, size, view), ...others].join("&")}`;
}

function remember(section) {
  document.getElementById("not-found").hidden = true;
  visited = distinct([section, ...visited]);
  history.replaceState(SEEN, "", addressOf(section, section.size, section.table.view));
}

// Returns the views in the address. Each `operator` after the first starts another.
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

// Shows the views in the address and resets the other sections. Scrolls to the first view, or to a notice of missing ones.
function openAddress(sections, scroll = history.state !== SEEN) {
  const notice = Object.assign(document.getElementById("not-found"), { hidden: true });
  // The browser scrolls to a link such as #summary by itself. The views stay, and go back into the address.
  const anchor = document.getElementById(location.hash.slice(1));
  if (anchor) {
    const latest = sections.find(({ root }) => root === anchor) ?? visited[0];
    return latest?.size && remember(latest);
  }

  history.replaceState(SEEN, "");
  const views = viewsInAddress();
  const opened = views.map((view) => openView(sections, view));
  for (const section of visited) if (!opened.includes(section)) section.show(section.largest, {});
  visited = distinct(opened.filter(Boolean));

  const nameOf = (view) => [...PLACE, "size"].map((part) => view[part]).filter(Boolean).join(" ");
  const missing = views.filter((_, index) => !opened[index]).map(nameOf);
  if (missing.length) {
    const verb = missing.length > 1 ? "are" : "is";
    notice.textContent = `The address asks for ${missing.join(" and ")}, which ${verb} not in this report.`;
    notice.hidden = false;
    notice.scrollIntoView();
  } else if (visited.length && scroll) {
    const narrowed = Object.values(visited[0].table.view).some(Boolean);
    visited[0].root.querySelector(narrowed ? ".ranking" : ".picker").scrollIntoView();
  }
}
