// The path that a router was mounted on. Only the newest versions of Express keep it, so for the
// others it is worked out from what they match with.

import type { Layer, Matcher } from './internals';

/** The pattern of a mount that cannot be worked out. */
const ANY = '/*';

/** Each character of a path is tried in turn, so this bounds the cost. */
const MAX_PROBED = 256;

const probed = new WeakMap<Matcher, string>();

/** @param text What the layer has matched. */
export function patternOf(
  { rawPath, regexp, keys = [], matchers = [] }: Layer,
  text: string,
): string {
  if (rawPath !== undefined) return typeof rawPath === 'string' ? trim(rawPath) : String(rawPath);
  if (regexp) return fromRegExp(regexp, keys);
  // A lone '%' would make a matcher throw.
  const plain = text.replaceAll('%', '_');
  const matcher = matchers.find((match) => matchesAll(match, plain));
  if (!matcher || matcher.name === 'regexpMatcher' || plain.length > MAX_PROBED) return ANY;
  if (!probed.has(matcher)) probed.set(matcher, fromMatcher(matcher, plain));
  return probed.get(matcher) as string;
}

/** Express 4 turns the path into a RegExp, with a group for each parameter. */
function fromRegExp(regexp: RegExp, keys: NonNullable<Layer['keys']>): string {
  let source = regexp.source.replace(/(?:^|(?<=\|))\^|\\\/\?\(\?=\\\/\|\$\)/g, '');
  if (!regexp.source.endsWith('|$)')) return String(regexp);
  const innermost = /\((\?.)?([^()]*)\)/;
  while (innermost.test(source)) {
    source = source.replace(innermost, (_group, kind?: string, inner = '') => {
      return kind === '?:' ? (inner as string) : kind ? '' : '\0';
    });
  }
  let index = 0;
  const named = source.replaceAll('\0', () => `:${keys[index++]?.name ?? ''}`);
  return named.replaceAll('\\', '').replaceAll('|', ',');
}

/** Express 5 began with only a function. What it still matches when changed is a parameter. */
function fromMatcher(match: Matcher, text: string): string {
  const isFree = (at: number): boolean =>
    matchesAll(match, `${text.slice(0, at)}~${text.slice(at + 1)}`);
  const masked = text.split('').map((character, at) => (isFree(at) ? '~' : character));
  const names = Object.keys((match(text) || undefined)?.params ?? {});
  return masked
    .join('')
    .toLowerCase()
    .replace(/~+/g, () => `:${names.shift() ?? ''}`);
}

function matchesAll(match: Matcher, text: string): boolean {
  return (match(text) || undefined)?.path === text;
}

function trim(path: string): string {
  return path.endsWith('/') ? path.slice(0, -1) : path;
}
