import lock from '../package-lock.json';
import manifest from '../package.json';

test('installing timebound installs nothing else', () => {
  const kinds = Object.keys(manifest).filter((key) => /dependencies$/i.test(key));

  expect(kinds.sort()).toEqual(['devDependencies', 'peerDependencies']);
  expect(manifest.peerDependenciesMeta).toEqual(
    Object.fromEntries(
      Object.keys(manifest.peerDependencies).map((name) => [name, { optional: true }]),
    ),
  );
});

test('the lock file names no registry, so that it installs from any', () => {
  const sources = Object.values<any>(lock.packages).flatMap(({ resolved }) => resolved || []);

  expect(sources.filter((source) => !/^(packages\/|examples$)/.test(source))).toEqual([]);
});

test("no peer's version can fail an install, or be changed by one", () => {
  expect(new Set(Object.values(manifest.peerDependencies))).toEqual(new Set(['*']));
});
