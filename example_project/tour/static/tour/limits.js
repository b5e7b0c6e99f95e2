const { url } = document.querySelector("[data-url]").dataset;
const answers = document.querySelector("#answers");
const tiles = [...document.querySelector("#meter").children];
let remaining = tiles.length;
let fullAt = 0;

async function ask() {
  const response = await fetch(url, { headers: { Accept: "application/json" } });
  const { name, detail } = await response.json();
  const { headers } = response;
  remaining = Number(headers.get("X-RateLimit-Remaining"));
  fullAt = 1000 * Number(headers.get("X-RateLimit-Reset"));

  const line = document.createElement("li");
  line.classList.toggle("refused", !response.ok);
  line.textContent = `${response.status}  ${response.ok ? `Try the ${name.toLowerCase()}.` : detail}`;
  answers.prepend(line);
  answers.children[8]?.remove();
  draw();
}

function draw() {
  const seconds = Math.ceil((fullAt - Date.now()) / 1000);
  const left = seconds > 0 ? remaining : tiles.length;
  tiles.forEach((tile, index) => tile.classList.toggle("kept", index < left));
  document.querySelector("#budget").textContent =
    seconds > 0 ? `${left} left. Full again in ${seconds} s.` : `All ${left} requests are available.`;
}

for (const button of document.querySelectorAll("[data-times]")) {
  button.addEventListener("click", async () => {
    for (let count = 0; count < button.dataset.times; count++) await ask();
  });
}
draw();
setInterval(draw, 200);
