// Keeps the view in the address, after the #. It uses names, so it still works when the report is written again.
const PLACE = ["operator", "device", "timer", "cache"];

function addressOf(section, size, view = {}) {
  const parts = Object.entries({ ...section.place, size: size.label, ...view }).filter(([, value]) => value);
  // These two need no escape within a value, and a size or a filter is full of them.
  return `#${new URLSearchParams(parts)}`.replaceAll("%3D", "=").replaceAll("%2C", ",");
}

function remember(section) {
  document.getElementById("not-found").hidden = true;
  history.replaceState(null, "", addressOf(section, section.size, section.table.view));
}

// Shows the view that the address names, and scrolls to it.
function openAddress(sections) {
  const notice = Object.assign(document.getElementById("not-found"), { hidden: true });
  const linked = sections.find(({ root }) => location.hash === `#${root.id}`);
  if (linked?.size) return remember(linked);
  const wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!wanted.operator) return;

  const agrees = (place) => Object.entries(place).every(([part, value]) => (wanted[part] ?? value) === value);
  const section = sections.find(({ place }) => agrees(place));
  const size = wanted.size ? section?.sizes.find(({ label }) => label === wanted.size) : section?.largest;
  if (!size) {
    const named = [...PLACE, "size"].map((part) => wanted[part]).filter(Boolean).join(" ");
    notice.textContent = `The address asks for ${named}, which is not in this report.`;
    notice.hidden = false;
    return notice.scrollIntoView();
  }
  section.show(size, wanted);
  const narrowed = Object.values(section.table.view).some(Boolean);
  section.root.querySelector(narrowed ? ".ranking" : ".picker").scrollIntoView();
}
