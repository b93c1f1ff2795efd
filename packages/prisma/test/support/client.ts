import { execFile } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';

/** Inside the repository, where the client finds Prisma's packages. */
const BUILD = path.join(__dirname, '../../../../build');

/** Generates a client from schema.prisma, for the tests of one file. */
export function useGeneratedClient() {
  const generated = { PrismaClient: undefined as any, folder: '' };
  let folder: string;

  beforeAll(async () => {
    mkdirSync(BUILD, { recursive: true });
    folder = mkdtempSync(path.join(BUILD, 'prisma-'));
    copyFileSync(path.join(__dirname, 'schema.prisma'), path.join(folder, 'schema.prisma'));
    const cli = require.resolve('prisma/build/index.js');
    // These keep the command off the network. It would report its use, and download the engine for
    // migrations unless given the path of one, which `generate` never runs.
    const offline = { CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath };
    await promisify(execFile)(process.execPath, [cli, 'generate', '--no-hints'], {
      cwd: folder,
      env: { ...process.env, ...offline },
    });
    generated.folder = path.join(folder, 'client');
    generated.PrismaClient = require(generated.folder).PrismaClient;
  }, 120_000);

  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  return generated;
}
