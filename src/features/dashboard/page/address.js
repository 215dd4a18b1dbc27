// What the page shows is in its address, so that it survives a reload, can be linked to, and follows Back.

/** The first is the default. */
export const SPANS = [
  { name: "5m", label: "5 min", seconds: 300 },
  { name: "1h", label: "1 hour", seconds: 3600 },
  { name: "1d", label: "1 day", seconds: 86400 },
];

const parameters = () => new URLSearchParams(location.hash.slice(1));

/** @type {(name: string, value: string) => string} */
const hashWith = (name, value) => `#${new URLSearchParams({ ...Object.fromEntries(parameters()), [name]: value })}`;

export const chosenName = () => parameters().get("cache");

export const chosenSpan = () => SPANS.find(({ name }) => name === parameters().get("span")) ?? SPANS[0];

/** @type {(name: "cache" | "span", value: string) => void} */
export const choose = (name, value) => void (location.hash = hashWith(name, value));

/** Names the cache that an address without one has led to, with no step for Back. @param {string} name */
export const settleOn = (name) => history.replaceState(null, "", hashWith("cache", name));
