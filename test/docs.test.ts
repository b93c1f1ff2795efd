import fs from 'node:fs';
import path from 'node:path';
import { inBuildFolder, ROOT, runTool } from './support/commands';
import { anchors, codeBlocks, read, relativeLinks } from './support/markdown';

const pages = ['.', 'docs']
  .flatMap((folder) => fs.readdirSync(path.join(ROOT, folder)).map((n) => path.join(folder, n)))
  .filter((file) => file.endsWith('.md'));

const blocks = pages.flatMap((page) => codeBlocks(read(page)).map((block) => ({ page, ...block })));

test('every ts block type-checks as a module of its own, against the built package', () => {
  const config = {
    extends: '../../tsconfig.json',
    compilerOptions: { moduleDetection: 'force' },
    include: ['*.mts'],
  };
  inBuildFolder((folder) => {
    fs.writeFileSync(path.join(folder, 'tsconfig.json'), JSON.stringify(config));
    for (const { page, line, code } of blocks.filter(({ language }) => language === 'ts')) {
      // Padded, so that an error gives the line in the page.
      const file = path.join(folder, `${path.basename(page)}.${line}.mts`);
      fs.writeFileSync(file, '\n'.repeat(line) + code);
    }
    expect(runTool(ROOT, folder, 'tsc')).toBe('');
  });
}, 120_000);

test('no block escapes the compiler under another name', () => {
  const unchecked = blocks.filter(({ language }) =>
    /^([cm]?js|[cm]ts|\w+script|[jt]sx)$/.test(language),
  );

  expect(unchecked.map(({ page, line }) => `${page}:${line}`)).toEqual([]);
});

const recipes = ['test', 'packages']
  .flatMap((top) =>
    fs.readdirSync(path.join(ROOT, top), { recursive: true }).map((n) => `${top}/${n}`),
  )
  .filter((file) => /\/recipes\/[^/]+\.ts$/.test(file) && !file.includes('node_modules'));

test.each(recipes)('the manual shows %s as it is tested', (file) => {
  const recipe = read(file);

  expect(blocks.find(({ code }) => code === recipe)?.code).toBe(recipe);
});

test.each(pages)('the relative links of %s resolve', (page) => {
  const broken = relativeLinks(read(page)).filter((link) => {
    const [file, anchor] = link.split('#').map(decodeURIComponent);
    const target = file ? path.join(ROOT, path.dirname(page), file) : path.join(ROOT, page);
    if (!fs.existsSync(target)) return true;
    return anchor && target.endsWith('.md') && !anchors(read(target)).includes(anchor);
  });

  expect(broken).toEqual([]);
});

const captured = (file: string, pattern: RegExp) =>
  [...read(`packages/core/src/${file}`).matchAll(pattern)].map(([, name]) => name);

test.each([
  ['README.md', 'page', pages.filter((page) => page.startsWith('docs'))],
  ['docs/reference.md', 'export', Object.keys(require('timebound'))],
  ['docs/requests.md', 'option', captured('inbound/options.ts', /^ {2}(\w+)\??: /gm)],
  ['docs/observability.md', 'event', captured('support/event-types.ts', /type: '(.+)'/g)],
])('%s names every %s', (page, _kind, names) => {
  const text = read(page);

  expect(names).not.toEqual([]);
  expect(names.filter((name) => !new RegExp(`\\b${name}\\b`).test(text))).toEqual([]);
});
