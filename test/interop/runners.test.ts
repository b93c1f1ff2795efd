// The manual's unit tests, each under its own runner.

import fs from 'node:fs';
import path from 'node:path';
import express from 'express';
import request from 'supertest';
import { deadline } from 'timebound/express';
import { inBuildFolder, ROOT, run, runTool } from '../support/commands';
import { read } from '../support/markdown';

describe('Jest', () => {
  afterEach(() => jest.useRealTimers());

  require('./recipes/jest');

  describe('with fake timers, and the middleware behind supertest', () => {
    const app = express()
      .use(deadline({ limitMs: 60_000 }))
      .get('/', (_req, res) => res.end())
      .get('/slow', () => void jest.advanceTimersByTimeAsync(60_000));
    beforeEach(() => jest.useFakeTimers());

    test('serves requests though the clock stands still', async () => {
      const replies = await Promise.all(Array.from({ length: 50 }, () => request(app).get('/')));

      expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([200]));
    });

    test('sends the 504 when the clock is advanced', async () => {
      expect((await request(app).get('/slow')).status).toBe(504);
    });
  });
});

test("Vitest runs Jest's, with its own names", () => {
  const code = read('test/interop/recipes/jest.ts').replace('@jest/globals', 'vitest');

  const report = inBuildFolder((folder) => {
    fs.writeFileSync(path.join(folder, 'handler.test.mts'), code.replaceAll('jest', 'vi'));
    runTool(ROOT, folder, 'vitest', 'run', '--reporter=json', '--outputFile=report.json');
    return fs.readFileSync(path.join(folder, 'report.json'), 'utf8');
  });

  expect(JSON.parse(report)).toMatchObject({ numPassedTests: 1, numFailedTests: 0 });
});

test('node:test', () => {
  const flags = ['--import=tsx', '--test-reporter=tap'];

  expect(run(__dirname, process.execPath, ...flags, 'recipes/node-test.ts')).toContain('# pass 1');
});
