// Places in files, as models and compilers write them.

export interface Location {
  path: string;
  line?: number;
  column?: number;
}

/** `path:line` in prose, with a column or a last line. The path has a slash or an extension, unlike a time of day. */
export const LOCATION = /(?<![\w./@:~-])(?=[\w./@-]{0,255}(?:\/|\.[A-Za-z]))[\w./@-]{1,255}:\d+(?::\d+|[-–]\d+)?/g;

/** Takes `path`, `path:12`, `path:12:3`, `path:12-20` and `path#L12`. */
export function parseLocation(text: string): Location {
  const match = /(?::|#L)(\d+)(?:[:C](\d+)|[-–]L?\d+)?$/.exec(text);
  if (!match) return { path: text };
  return { path: text.slice(0, match.index), line: Number(match[1]), column: Number(match[2] ?? 1) };
}
