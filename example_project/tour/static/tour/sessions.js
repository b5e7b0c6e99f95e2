import { post, showSize } from "../shop/cart.js";

const REQUESTS = 25;
const urls = document.querySelector("#urls").dataset;
const buttons = document.querySelectorAll("[data-race] button");

async function race(form, tiles) {
  tiles.forEach((tile) => (tile.className = ""));
  await succeed(post(form, urls.empty));
  const requests = tiles.map((tile) => succeed(post(form)).then(() => (tile.className = "sent")));
  await Promise.all(requests);

  const kept = await showSize(await succeed(fetch(urls.size)));
  tiles.forEach((tile, index) => (tile.className = index < kept ? "kept" : "lost"));
  return `${REQUESTS} sent, ${kept} in the cart, ${REQUESTS - kept} lost.`;
}

async function succeed(request) {
  const response = await request;
  if (!response.ok) throw new Error(`The shop answered ${response.status}.`);
  return response;
}

for (const form of document.querySelectorAll("[data-race]")) {
  const verdict = form.querySelector(".verdict");
  const tiles = Array.from({ length: REQUESTS }, () => document.createElement("i"));
  form.querySelector(".tiles").append(...tiles);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    buttons.forEach((button) => (button.disabled = true));
    verdict.textContent = "Sending…";
    verdict.textContent = await race(form, tiles).catch((error) => error.message);
    buttons.forEach((button) => (button.disabled = false));
  });
}
