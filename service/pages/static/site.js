// Every page works without this file. It adds the copy buttons and live progress.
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

// Only the live part is replaced, and only when it changes, so that typing and focus survive.
async function refresh() {
  const live = document.querySelector("#live[data-refresh]");
  if (!live) return;
  if (!document.hidden) {
    try {
      const response = await fetch(live.dataset.refresh);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#live");
      live.classList.toggle("offline", !fresh);
      if (fresh && (fresh.innerHTML !== live.innerHTML || !fresh.dataset.refresh)) live.replaceWith(fresh);
    } catch {
      live.classList.add("offline");
    }
  }
  setTimeout(refresh, 1500);
}
setTimeout(refresh, 700);
