// Makes the summary's links and buttons work, and adds the rows of a long one while the browser is idle.
function connectRows(rows, sections) {
  for (const link of rows.querySelectorAll("a[data-size]")) {
    const section = sections[link.dataset.section];
    const size = section.sizes[link.dataset.size];
    link.href = addressOf(section, size);
    link.addEventListener("click", () => {
      // The other sections' views may have changed since the link was made.
      link.href = addressOf(section, size);
      // Following a link to the present address changes nothing, so the browser would not tell.
      if (link.hash === location.hash) openAddress(sections, true);
    });
    const copy = link.closest("tr").querySelector(".copy");
    copy?.addEventListener("click", () => copyFlags(winnerOf(size), copy, copy.nextElementSibling));
  }
}

function startSummary(sections) {
  const summary = document.getElementById("summary");
  const waiting = [...summary.querySelectorAll("noscript")];
  const addBatch = () => {
    const batch = waiting.shift();
    // The template escaped this text, as it did the first rows'.
    const { content } = Object.assign(element("template"), { innerHTML: batch.textContent });
    connectRows(content, sections);
    batch.parentNode.querySelector("table").append(...content.querySelectorAll("tbody"));
    batch.remove();
  };
  // Safari has no requestIdleCallback.
  const whenIdle = window.requestIdleCallback ?? setTimeout;
  const goOn = () => whenIdle(() => waiting.length && (addBatch(), goOn()));
  connectRows(summary, sections);
  addEventListener("load", () => requestAnimationFrame(goOn));
  addEventListener("beforeprint", () => {
    while (waiting.length) addBatch();
  });
}
