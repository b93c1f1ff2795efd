// typescript-eslint needs the JavaScript compiler API of TypeScript 6, which TypeScript 7 does not
// have. This workspace installs the two together, so that `typescript` is version 7 everywhere else.
// The root's override for ts-api-utils stops npm from hoisting that package next to version 7.

export { default } from 'typescript-eslint';
