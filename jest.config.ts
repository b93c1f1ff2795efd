// Node loads this file as CommonJS, so only types can be imported.
import type { Config } from 'jest';

const { availableParallelism } = process.getBuiltinModule('node:os');
const { AXIOS } = process.env;

/** Compiles a file to CommonJS without checking its types, which `npm run typecheck` does. */
const SWC_OPTIONS = {
  jsc: { parser: { syntax: 'typescript' }, target: 'esnext' },
  module: { type: 'commonjs' },
};

function project(name: string, testMatch: string[]): Config {
  return {
    displayName: name,
    testMatch,
    transform: { '\\.ts$': ['@swc/jest', SWC_OPTIONS] },
    // `AXIOS=axios-oldest` runs the same tests on another installed version.
    moduleNameMapper: AXIOS ? { '^axios$': AXIOS } : {},
    setupFiles: ['<rootDir>/test/support/ignore-disk-writes.ts'],
    modulePathIgnorePatterns: ['<rootDir>/dist', '<rootDir>/build'],
  };
}

module.exports = {
  projects: [
    project('unit', ['**/*.test.ts']),
    project('integration', ['**/*.integration.ts']),
    project('package', ['**/*.package.ts']),
  ],
  // Only ends a hang. On a busy machine, a child process can take over 15 s to start.
  testTimeout: 60_000,
  // A test file spends more than half of its time waiting, so a core has room for two.
  maxWorkers: Math.min(2 * availableParallelism(), 8),
  testSequencer: './test/support/sequencer.mjs',
} satisfies Config;
