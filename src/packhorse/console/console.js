addEventListener("visibilitychange", () => emitEvent("hidden", document.hidden));

// Quasar's menus know Tab alone.
addEventListener("keydown", (event) => {
  const menu = event.target.closest?.("[role=menu]");
  if (!menu) return;
  const items = [...menu.querySelectorAll("[role^=menuitem]")];
  const here = items.indexOf(event.target);
  if (event.key === "ArrowDown") items[(here + 1) % items.length]?.focus();
  else if (event.key === "ArrowUp") items.at(Math.max(here, 0) - 1)?.focus();
  else if (event.key === "ArrowRight" && event.target.ariaHasPopup) event.target.click();
  else return;
  event.preventDefault();
});
