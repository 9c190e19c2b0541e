// Dragging with a mouse, a pen or a finger. A press that does not move stays a click.
const SLACK = 5;

export function drag(start, { label, move, drop }) {
  if (start.button) return;
  const [ghost, over] = [Object.assign(document.createElement("div"), { className: "ghost", textContent: label }), new AbortController()];
  const on = (name, listener, more) => addEventListener(name, listener, { signal: over.signal, ...more });
  let hasMoved = false;
  on("pointermove", (event) => {
    const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
    if (!(hasMoved ||= Math.hypot(dx, dy) > SLACK)) return;
    if (label) document.body.append(ghost), (ghost.style.translate = `${event.clientX + 8}px ${event.clientY + 8}px`);
    move?.(dx, dy);
  });
  on("pointercancel", () => (ghost.remove(), over.abort()));
  on("pointerup", (event) => {
    ghost.remove();
    if (hasMoved) on("click", (click) => click.stopPropagation(), { capture: true }), drop?.(document.elementFromPoint(event.clientX, event.clientY), event);
    setTimeout(() => over.abort());
  });
}
