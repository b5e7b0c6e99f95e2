// Keeps a [data-poll] element filled with the HTML that the server renders at that URL.

const panel = document.querySelector("[data-poll]");
const { poll, credentials } = panel.dataset;
let shown;

async function refresh() {
  const html = await fetch(poll, { credentials, redirect: "error" })
    .then((response) => response.ok && response.text())
    .catch(() => false);
  panel.classList.toggle("stale", !html);
  if (html && html !== shown) panel.innerHTML = shown = html; // Only on a change, so that text can be selected.
  setTimeout(refresh, 500);
}

refresh();
