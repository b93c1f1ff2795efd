import callbacks from 'mysql2';
import promises from 'mysql2/promise';
import { deadlinePool } from '../src';
import { PassThrough } from 'node:stream';

const unconnected = () =>
  callbacks.createConnection({ stream: new PassThrough(), connectTimeout: 0 });

test.each([
  ['the callback pool', callbacks.createPool({})],
  ['the promise pool', promises.createPool({})],
])('returns %s itself, which is how query builders recognise one', (_name, pool) => {
  expect(deadlinePool(pool)).toBe(pool);
});

test('changes nothing the second time, through either kind of pool', () => {
  const pool = deadlinePool(callbacks.createPool({}));
  const { getConnection } = pool;
  deadlinePool(pool.promise());
  expect(pool.getConnection).toBe(getConnection);
});

test.each<[string, any, string]>([
  ['nothing', undefined, "mysql2's createPool()"],
  ['a config', { password: 'secret', pool: { max: 1 } }, "mysql2's createPool()"],
  ['a URL', 'mysql://app:secret@localhost', "mysql2's createPool()"],
  ['a connection', unconnected(), 'a single connection'],
  ['a promise connection', unconnected().promise(), 'a single connection'],
  ['a cluster', callbacks.createPoolCluster(), 'a pool cluster'],
  ['a promise cluster', promises.createPoolCluster(), 'a pool cluster'],
  ["a cluster's namespace", callbacks.createPoolCluster().of('*'), 'a pool cluster'],
  ['a pool from before promise()', { _allConnections: [], execute() {} }, 'version 2.0 or later'],
])('throws at set-up when given %s', (_name, value, message) => {
  expect(() => deadlinePool(value)).toThrow(TypeError);
  expect(() => deadlinePool(value)).toThrow(message);
  expect(() => deadlinePool(value)).not.toThrow('secret');
});
