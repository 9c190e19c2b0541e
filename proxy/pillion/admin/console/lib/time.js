// Times are shown and typed in one zone, which is the browser's or UTC. The address and the API hold instants.

const UNITS = { 10: 86400, 16: 60, 19: 1 }; // the seconds that a time of each length stands for

export const zone = {
  isUtc: () => localStorage.getItem("pillion-zone") === "utc",
  choose: (name) => localStorage.setItem("pillion-zone", name),
  ownName: () => Intl.DateTimeFormat().resolvedOptions().timeZone,
  label() {
    const ahead = minutesAhead(new Date());
    const [hours, minutes] = [Math.floor(Math.abs(ahead) / 60), Math.abs(ahead) % 60];
    return `UTC${ahead ? `${ahead > 0 ? "+" : "−"}${hours}${minutes ? `:${minutes}` : ""}` : ""}`;
  },
};

const minutesAhead = (date) => (zone.isUtc() ? 0 : -date.getTimezoneOffset());

export function when(time) {
  const date = new Date(time);
  return time && new Date(+date + minutesAhead(date) * 60000).toISOString().slice(0, 19).replace("T", " ");
}

// Leaves a duration such as 15m as it is. The end of a span includes the whole day, minute or second that it names.
export function instantOf(typed, { isEnd }) {
  if (!/^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?$/.test(typed)) return typed;
  const full = typed.replace(" ", "T") + (isEnd ? "T23:59:59.999" : "T00:00:00.000").slice(typed.length - 10);
  const date = new Date(full + (zone.isUtc() ? "Z" : ""));
  return UNITS[typed.length] && !isNaN(date) ? date.toISOString() : typed;
}

export const asTyped = (instant = "") => (/T.*Z$/.test(instant) && !isNaN(new Date(instant)) ? when(instant) : instant);

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export const until = (time) => span((new Date(time) - Date.now()) / 1000);
