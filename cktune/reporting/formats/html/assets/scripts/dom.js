// Builds elements. Text always goes in as text, never as markup.
function element(tag, text, className) {
  const made = document.createElement(tag);
  made.textContent = text ?? "";
  if (className) made.className = className;
  return made;
}

function button(text, className) {
  return Object.assign(element("button", text, className), { type: "button" });
}

// Chooses a value in a <select>, or its first option if it has no such value.
function choose(select, value) {
  select.value = value;
  if (select.selectedIndex < 0) select.selectedIndex = 0;
}
