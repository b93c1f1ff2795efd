import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from './packages/lint/index.mjs';

/** The core's folders, lowest first. Each imports, types included, only from those before it. */
const LAYERS = [
  ['support'],
  ['deadline'],
  ['queue'],
  ['wire'],
  ['spent'],
  ['admission', 'bulkhead'],
  ['door'],
  ['inbound', 'outbound', 'net'],
];

/** The core's entry points that each adapter is written on. */
const SEAMS = {
  express: ['http'],
  koa: ['http'],
  fastify: ['http'],
  axios: ['outbound'],
  fetch: ['outbound'],
  sql: ['resource'],
  pg: ['resource'],
  mysql2: ['resource'],
  sequelize: ['resource'],
  prisma: ['resource'],
  otel: ['telemetry'],
};

function restrict(files, pattern) {
  return {
    files: [files],
    rules: { '@typescript-eslint/no-restricted-imports': ['error', { patterns: [pattern] }] },
  };
}

export default defineConfig(
  { ignores: ['dist', 'build', 'coverage'] },
  js.configs.recommended,
  ts.configs.strict,
  {
    files: ['**/*.{ts,mts}'],
    ignores: ['**/test/**'],
    extends: [ts.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': 'error',
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      // A library passes on whatever its user threw, and wraps methods that it calls with `this`.
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
      '@typescript-eslint/only-throw-error': 'off',
      '@typescript-eslint/unbound-method': 'off',
    },
  },
  {
    files: ['**/test/**'],
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      '@typescript-eslint/no-non-null-assertion': 'off',
      '@typescript-eslint/no-require-imports': 'off',
    },
  },
  { files: ['**/test/**/*.cjs'], rules: { 'no-undef': 'off' } },
  {
    rules: {
      // Express tells an error handler by its four parameters, used or not.
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
    },
  },
  LAYERS.flatMap((layer, index) =>
    layer.map((folder) => {
      const above = LAYERS.slice(index)
        .flat()
        .filter((other) => other !== folder);
      return restrict(`packages/core/src/${folder}/**`, {
        regex: `^(\\.\\./)+(${above.join('|')})(/|$)`,
      });
    }),
  ),
  Object.entries(SEAMS).map(([adapter, seams]) =>
    restrict(`packages/${adapter}/src/**`, {
      regex: `core/src/(?!(${seams.join('|')})(/index\\.js)?$)`,
      message: `Import from core/src or core/src/${seams}.`,
    }),
  ),
);
