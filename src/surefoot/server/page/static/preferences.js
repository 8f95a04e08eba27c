// Small values that outlast a reload. The page works without them if storage is full or forbidden.

/** Servers under different prefixes of one origin keep their data apart. */
export const SCOPE = `surefoot:${new URL("..", import.meta.url).pathname}`;

function area(name) {
  return {
    get(key) {
      try {
        return JSON.parse(window[name].getItem(SCOPE + key)) ?? undefined;
      } catch {
        return undefined;
      }
    },
    /** Without a value, removes it. */
    set(key, value) {
      try {
        if (value === undefined) window[name].removeItem(SCOPE + key);
        else window[name].setItem(SCOPE + key, JSON.stringify(value));
      } catch {
        // Losing a preference is no reason to stop.
      }
    },
  };
}

export const onDevice = area("localStorage");
export const inTab = area("sessionStorage");
