// Numbers as people read them. Anything unknown is a dash.

const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const using = (options) => known((value) => new Intl.NumberFormat("en", options).format(value).replace("-", "−"));

export const whole = using({ maximumFractionDigits: 0 });
export const short = using({ notation: "compact", maximumSignificantDigits: 3 });
export const fixed = using({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
export const percent = using({ style: "percent", maximumFractionDigits: 1 });
export const change = using({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });

export const duration = known((seconds) => {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.round(Math.max(seconds, 0) / size)} ${unit}`;
});

export const timeOfDay = (seconds, precise = true) =>
  new Date(seconds * 1000).toLocaleTimeString("en-GB", { timeStyle: precise ? "medium" : "short" });
