/** Post a form, here or to another URL, without leaving the page. */
export function post(form, url = form.action) {
  return fetch(url, { method: "POST", body: new FormData(form), headers: { Accept: "application/json" } });
}

/** Show the size of the cart that a response reports, and return it. */
export async function showSize(response) {
  const { size } = await response.json();
  const badge = document.querySelector("#cart-size");
  badge.textContent = size;
  badge.animate({ scale: [1.4, 1] }, 200);
  return size;
}

for (const form of document.querySelectorAll("[data-add]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const response = await post(form).catch(() => null);
    if (response?.ok) await showSize(response);
    else form.submit(); // So that the browser shows what is wrong.
  });
}
