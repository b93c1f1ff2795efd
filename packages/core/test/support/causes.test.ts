import { DeadlineExceededError, isDeadlineExceeded } from '../../src';

const ours = new DeadlineExceededError();

test.each([
  ["Stripe's SDK", { detail: ours }],
  ["Stripe's SDK, reading a body", { detail: { exception: ours } }],
  ["Stripe's SDK up to version 21, reading a body", { raw: { exception: ours } }],
  ['Sequelize', { parent: ours, original: ours }],
  ['Prisma', { code: ours.code, meta: { modelName: 'User', ...(ours as any).meta } }],
  ['TypeORM', { driverError: ours }],
  ["TypeORM, with PostgreSQL's own detail", { driverError: ours, detail: 'Key exists' }],
])('a deadline error is recognised as wrapped by %s', (_name, members) => {
  expect(isDeadlineExceeded(Object.assign(new Error('Wrapped'), members))).toBe(true);
});

test("what leads from Prisma's copy to a deadline error is out of a logger's way", () => {
  const error: any = new DeadlineExceededError();
  expect(JSON.stringify({ ...error.meta })).toBe('{}');
  expect(Object.keys(error)).not.toContain('meta');

  error.meta = { user: 7 };
  expect({ ...error }).toMatchObject({ meta: { user: 7 } });
  expect(new DeadlineExceededError()).not.toHaveProperty('meta.user');
});
