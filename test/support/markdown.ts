import fs from 'node:fs';
import path from 'node:path';
import { ROOT } from './commands';

const FENCE = /^[ >]*(`{3,})(\S*).*\n([^]*?)^[ >]*\1$/gm;
const CODE_SPAN = /`[^`\n]*`/g;
const LINK = /\]\(<?([^\s)>]+)|^\[[^\]^]+\]: +(\S+)|\b(?:src|srcset|href)="([^"]+)"/gm;

export const read = (file: string) => fs.readFileSync(path.resolve(ROOT, file), 'utf8');

/** The fenced blocks of a page. `line` is that of the opening fence. */
export function codeBlocks(text: string) {
  return [...text.matchAll(FENCE)].map(({ 2: language, 3: code, index }) => ({
    language,
    code,
    line: text.slice(0, index).split('\n').length,
  }));
}

/** The code of the first block in `language` on a page. */
export function blockOf(page: string, language: string) {
  return codeBlocks(read(page)).find((block) => block.language === language)!.code;
}

/** The targets of a page's links and images that have no scheme. */
export function relativeLinks(text: string) {
  const prose = text.replace(FENCE, '').replace(CODE_SPAN, '');
  return [...prose.matchAll(LINK)]
    .map((match) => match[1] ?? match[2] ?? match[3])
    .filter((target) => !/^[a-z]+:/.test(target));
}

/** The anchors that GitHub gives to a page's headings. */
export function anchors(text: string) {
  const slugs = [...text.replace(FENCE, '').matchAll(/^#+ +(.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  );
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier ? `${slug}-${earlier}` : slug;
  });
}
