// Every page works without this file. It adds the copy buttons, live progress and a few guards against slips.
"use strict";

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.nextElementSibling);
    // navigator.clipboard is missing on plain HTTP, which is how most NPU hosts serve.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

// Of typed text and a file, the later one counts. Back restores both, so the earlier one must visibly go.
for (const source of document.querySelectorAll(".source")) {
  const [text, file, kept] = ["textarea", "[type=file]", "[name=upload]"].map((each) => source.querySelector(each));
  const show = () => {
    text.classList.toggle("unused", file.files.length > 0);
    if (kept && (file.files.length || text.value.trim())) kept.checked = false;
  };
  text.addEventListener("input", () => (file.value = ""));
  source.addEventListener("input", show);
  addEventListener("pageshow", show);
  file.form.addEventListener("formdata", ({ formData }) => file.files.length && formData.delete("text"));
}

// The second half of a double click may arrive on the next page, where another button can have its place.
document.addEventListener("click", (event) => {
  if (!event.target.matches("[data-once]") || !event.detail) return;
  const [then, x, y] = JSON.parse(sessionStorage.lastAction ?? "[0, 0, 0]");
  if (Date.now() - then < 500 && Math.hypot(event.clientX - x, event.clientY - y) < 5) event.preventDefault();
  else sessionStorage.lastAction = JSON.stringify([Date.now(), event.clientX, event.clientY]);
});

// A page that the browser kept in memory may have outlived its sign-in.
addEventListener("pageshow", (event) => event.persisted && "signedIn" in document.body.dataset && location.reload());

// Only the live part is replaced, and only when it changes, so that typing and focus survive.
async function refresh() {
  const live = document.querySelector("#live[data-refresh]");
  if (!live) return;
  if (!document.hidden) {
    const response = await fetch(live.dataset.refresh).catch(() => null);
    const html = (await response?.text().catch(() => "")) ?? "";
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("#live");
    const signedOut = response?.status === 401;
    document.querySelector("#signed-out").hidden = !signedOut;
    live.hidden = signedOut;
    live.classList.toggle("offline", !fresh && !signedOut);
    if (fresh && (fresh.innerHTML !== live.innerHTML || !fresh.dataset.refresh)) live.replaceWith(fresh);
  }
  setTimeout(refresh, 1500);
}
setTimeout(refresh, 700);
