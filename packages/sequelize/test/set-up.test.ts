import pg from 'pg';
import { Sequelize } from 'sequelize';
import { deadlineSequelize } from '../src';

const refusal = (expected: string) =>
  new TypeError(`timebound: deadlineSequelize(): sequelize must be ${expected}`);

test('returns its argument, and changes nothing the second time', () => {
  const sequelize = new Sequelize({ dialect: 'mysql' });
  expect(deadlineSequelize(sequelize)).toBe(sequelize);
  const { query } = sequelize;
  expect(deadlineSequelize(sequelize).query).toBe(query);
});

test('takes an instance of a subclass', () => {
  class Database extends Sequelize {}
  expect(deadlineSequelize(new Database({ dialect: 'postgres' }))).toBeInstanceOf(Database);
});

test.each([undefined, null, 'mysql://root:secret@db', { password: 'secret' }, Sequelize])(
  'refuses what is no instance, and does not show it: %#',
  (value) => {
    expect(() => deadlineSequelize(value as any)).toThrow(refusal('an instance of Sequelize'));
  },
);

test.each(['5.22.5', '7.0.0-alpha.46'])('refuses version %s', (version) => {
  class Other extends Sequelize {}
  Object.defineProperty(Other, 'version', { value: version });
  expect(() => deadlineSequelize(new Other({ dialect: 'mysql' }))).toThrow(
    refusal(`of version 6, got ${version}`),
  );
});

test.each([
  ['sqlite', ''],
  ['mssql', ''],
  ['mariadb', ". The dialect 'mysql' works with a MariaDB server"],
] as const)('refuses the dialect %s', (dialect, hint) => {
  expect(() => deadlineSequelize(new Sequelize({ dialect, dialectModule: {} }))).toThrow(
    refusal(`of the dialect 'postgres' or 'mysql', got '${dialect}'${hint}`),
  );
});

test('refuses pg-native', () => {
  const dialectModule = { native: pg };
  const sequelize = new Sequelize({ dialect: 'postgres', native: true, dialectModule });
  expect(() => deadlineSequelize(sequelize)).toThrow(refusal('on pg, got pg-native'));
});
