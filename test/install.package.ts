import fs from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import lock from '../package-lock.json';
import manifest from '../package.json';
import { ROOT, run, runTool } from './support/commands';
import { Consumer, copyCheckout } from './support/consumer';

jest.setTimeout(600_000);

/** The version that the other tests run on, installed here under the name `installedAs`. */
const locked = (name: string, installedAs = name) =>
  `${name}@${(lock.packages as any)[`node_modules/${installedAs}`].version}`;

const CURRENT_TYPES = [locked('typescript'), locked('@types/node')];
/** The oldest TypeScript that @types/node 26 supports. */
const OLDER_TYPES = ['typescript@5.6', locked('@types/node')];

const CONSUMERS = {
  'no framework': { programs: ['core', 'http'], packages: CURRENT_TYPES },
  'Express 5 and axios': {
    programs: ['express', 'axios'],
    packages: [...CURRENT_TYPES, locked('express'), locked('@types/express'), locked('axios')],
  },
  'Express 4, the oldest axios and TypeScript 5': {
    programs: ['core', 'http', 'express', 'axios'],
    packages: [
      ...OLDER_TYPES,
      locked('express', 'express4'),
      '@types/express@4',
      locked('axios', 'axios-oldest'),
    ],
  },
  'Koa 3': {
    programs: ['koa'],
    packages: [...CURRENT_TYPES, locked('koa'), locked('@types/koa')],
  },
  'Koa 2 and TypeScript 5': {
    programs: ['koa'],
    packages: [...OLDER_TYPES, locked('koa', 'koa2'), '@types/koa@2'],
  },
  Fastify: { programs: ['fastify'], packages: [...CURRENT_TYPES, locked('fastify')] },
  pg: { programs: ['pg'], packages: [...CURRENT_TYPES, locked('pg'), locked('@types/pg')] },
  mysql2: { programs: ['mysql2'], packages: [...CURRENT_TYPES, locked('mysql2')] },
  Sequelize: {
    programs: ['sequelize'],
    packages: [...CURRENT_TYPES, locked('sequelize'), locked('mysql2')],
  },
  OpenTelemetry: {
    programs: ['otel'],
    packages: [...CURRENT_TYPES, locked('@opentelemetry/api')],
  },
};

const ENTRY_POINTS = Object.keys(manifest.exports)
  .filter((entry) => entry !== './package.json')
  .map((entry) => path.posix.join('timebound', entry));

let scratch: string;
let checkout: string;
let tarball: string;

beforeAll(() => {
  scratch = fs.mkdtempSync(path.join(tmpdir(), 'timebound-package-'));
  checkout = path.join(scratch, 'checkout');
  copyCheckout(checkout);
  fs.symlinkSync(path.join(ROOT, 'node_modules'), path.join(checkout, 'node_modules'));
  // What an earlier build leaves of a source file that has since been removed.
  fs.mkdirSync(path.join(checkout, 'dist/core/src'), { recursive: true });
  fs.writeFileSync(path.join(checkout, 'dist/core/src/removed.js'), '');
  run(checkout, 'npm', 'pack', '--pack-destination', scratch);
  tarball = path.join(scratch, `timebound-${manifest.version}.tgz`);
});

afterAll(() => fs.rmSync(scratch, { recursive: true, force: true }));

describe('the tarball', () => {
  test("holds the build of today's sources, and besides only what a user reads", () => {
    const files = run(scratch, 'tar', '-tzf', tarball).trim().split('\n');
    const isBuilt = (file: string) => {
      const source = file.replace(/^package\/dist\/(.+?)(\.d)?\.(m?)[jt]s$/, 'packages/$1.$3ts');
      return source.includes('/src/') && fs.existsSync(path.join(checkout, source));
    };
    const isRead = (file: string) => /^package\/(package\.json|LICENSE|[A-Z]+\.md)$/.test(file);

    expect(files).toContain('package/LICENSE');
    expect(files.filter((file) => !isBuilt(file) && !isRead(file))).toEqual([]);
  });

  test('satisfies publint', () => {
    expect(runTool(ROOT, scratch, 'publint', '--strict', tarball)).not.toMatch(/Errors|Warnings/);
  });

  test('has the right types under every module resolution', () => {
    expect(runTool(ROOT, scratch, 'attw', tarball)).toContain('No problems found');
  });
});

const newConsumer = () => new Consumer(fs.mkdtempSync(path.join(scratch, 'consumer-')));

function describeConsumer(source: () => string, name: keyof typeof CONSUMERS) {
  const { programs, packages } = CONSUMERS[name];
  describe(`with ${name}`, () => {
    let consumer: Consumer;
    beforeAll(() => {
      consumer = newConsumer();
      consumer.install([source(), ...packages]);
    });

    test('brings in no framework of its own', () => {
      const peers = Object.keys(manifest.peerDependencies);
      const askedFor = (peer: string) => packages.some((spec) => spec.startsWith(`${peer}@`));

      expect(peers.filter((peer) => consumer.has(peer))).toEqual(peers.filter(askedFor));
    });

    test.each(['commonjs', 'module'] as const)('type-checks and runs as %s', (type) => {
      expect(consumer.compileAndRun(type, programs)).toEqual(programs.map(() => 'ok'));
    });
  });
}

describe('installed from the tarball', () => {
  for (const name of Object.keys(CONSUMERS)) describeConsumer(() => tarball, name as never);
});

describe('installed from a git URL', () => {
  describeConsumer(() => `git+${pathToFileURL(checkout)}`, 'Express 5 and axios');
});

describe('installed in an app with old versions of every peer', () => {
  const OLD = [
    '@opentelemetry/api@1.0',
    'axios@0.27',
    'express@4.14',
    'fastify@4',
    'koa@2.3',
    'mysql2@1.5',
    'pg@8.2',
    'sequelize@5',
  ];
  let consumer: Consumer;
  let before: Record<string, string>;
  beforeAll(() => {
    consumer = newConsumer();
    consumer.install(OLD);
    before = consumer.versions();
    consumer.install([tarball]);
  });

  test('changes no version, and adds only itself', () => {
    expect(Object.keys(manifest.peerDependencies).filter((peer) => !consumer.has(peer))).toEqual(
      [],
    );
    expect(consumer.versions()).toEqual({ ...before, 'node_modules/timebound': manifest.version });
  });

  test.each(['core', 'express', 'koa', 'pg'])('runs the %s program', (program) => {
    expect(consumer.runUntyped(program)).toBe('ok');
  });

  test.each([
    ['axios', 'deadlineInterceptor()', /axios must be version 1\.5 or later, got 0\.27/],
    ['otel', 'instrument()', /@opentelemetry\/api must be version 1\.3 or later/],
    ['fastify', "require('fastify')().register(deadline, { limitMs: 1 })", /expected '5\.x'/],
    [
      'mysql2',
      "deadlinePool(require('mysql2').createPool({}))",
      /mysql2 must be version 2\.0 or later/,
    ],
    [
      'sequelize',
      "deadlineSequelize(new (require('sequelize'))('mysql://localhost/test'))",
      /timebound: .* 6/,
    ],
  ])('timebound/%s says at set-up which version it needs', (entry, setUp, message) => {
    const script = `
      Object.assign(globalThis, require('timebound/${entry}'));
      (async () => ${setUp})().catch((error) => console.log(error.message));`;

    expect(consumer.evaluate(script)).toMatch(message);
  });
});

test.each(['jest@28', locked('jest')])(
  '%s requires every entry point with no set-up',
  (jestSpec) => {
    const consumer = newConsumer();
    consumer.install([tarball, jestSpec, locked('axios'), locked('@opentelemetry/api')]);

    const report = consumer.runJest(`
    test.each(${JSON.stringify(ENTRY_POINTS)})('%s', (entry) => {
      expect(Object.keys(require(entry))).not.toEqual([]);
    });`);

    expect(report).toMatchObject({ numPassedTests: ENTRY_POINTS.length, numFailedTests: 0 });
  },
);

describe('installed beside TypeScript 4.9', () => {
  let consumer: Consumer;
  beforeAll(() => {
    consumer = newConsumer();
    consumer.install([
      tarball,
      'typescript@4.9',
      '@types/node@18.19.3',
      '@types/express@4',
      '@types/koa@2',
      locked('axios', 'axios-oldest'),
      ...['@opentelemetry/api', '@types/pg', 'fastify', 'mysql2', 'sequelize'].map((name) =>
        locked(name),
      ),
    ]);
  });

  test.each(['commonjs', 'node16'])('every entry point compiles with module %s', (module) => {
    expect(consumer.errorsInTypesOf(ENTRY_POINTS, module)).toEqual([]);
  });
});
