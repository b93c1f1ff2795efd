import { mkdtempSync, rmSync } from 'node:fs';
import http from 'node:http';
import os from 'node:os';
import path from 'node:path';
import { currentDeadline, deadlineHeaders } from '../../src';
import { deadline } from '../../src/http';
import { isFromInside } from '../../src/inbound/caller/trust';
import { afterTest, serve } from '../support/servers';
import { visit } from '../support/visitors';

const inside = (socket: object, headers = {}) => isFromInside(socket as any, headers);

test.each([
  ['127.0.0.1 10.1.2.3 172.16.0.1 172.31.255.1 192.168.0.9 169.254.1.1', true],
  ['100.64.0.1 100.99.0.1 100.100.0.1 100.127.255.255 ::ffff:100.96.0.3', true],
  ['100.63.255.255 100.128.0.1 100.6.0.1', false],
  ['::1 ::ffff:10.0.0.1 fd12:3456::1 FC00::1 fe80::1%eth0', true],
  ['8.8.8.8 100.1.1.1 172.15.0.1 172.32.0.1 192.169.0.1 110.0.0.1 0.0.0.0', false],
  ['2001:db8::1 ::ffff:8.8.8.8 ::12 fd::1 fec0::1', false],
])('a peer or a client at %s is inside: %s', (addresses, expected) => {
  for (const address of addresses.split(' ')) {
    const asClient = inside({ remoteAddress: '::1' }, { 'x-real-ip': address });
    const found = [inside({ remoteAddress: address }), asClient];
    expect([address, ...found]).toEqual([address, expected, expected]);
  }
});

test.each([
  [{ 'x-forwarded-for': '10.0.0.1, 192.168.1.1:8080,[fd00::1]:80' }, true],
  [{ 'x-forwarded-for': '10.0.0.1, 203.0.113.9' }, false],
  [{ 'x-forwarded-for': '203.0.113.9, 10.0.0.1' }, false],
  [{ 'x-forwarded-for': '10.0.0.1.example.com' }, false],
  [{ 'x-forwarded-for': 'unknown' }, false],
  [{ 'x-forwarded-for': '10.0.0.1', 'x-real-ip': '203.0.113.9' }, false],
  [{ forwarded: 'For="[fd00::1]:4711";proto=https, for=10.0.0.1;by=203.0.113.1' }, true],
  [{ forwarded: 'proto=https;host=example.com' }, true],
  [{ forwarded: 'for=10.0.0.1, proto=http; FOR="203.0.113.9:80"' }, false],
  [{ forwarded: 'for=_hidden' }, false],
])('a private peer that says %j is inside: %s', (headers, expected) => {
  expect(inside({ remoteAddress: '10.0.0.2' }, headers)).toBe(expected);
});

test.each([
  'x-original-forwarded-for',
  'x-client-ip',
  'x-cluster-client-ip',
  'true-client-ip',
  'cf-connecting-ip',
  'cloudfront-viewer-address',
  'do-connecting-ip',
  'fastly-client-ip',
  'fly-client-ip',
  'x-appengine-user-ip',
  'x-azure-clientip',
  'x-envoy-external-address',
])('a client that an ingress names only in %s is judged for each request', (name) => {
  const ingress = { remoteAddress: '10.0.0.2' };
  const from = (client: string) =>
    inside(ingress, { 'x-forwarded-for': '10.0.0.1', [name]: client });
  expect([from('10.0.0.9'), from('203.0.113.9'), from('10.0.0.9')]).toEqual([true, false, true]);
});

test('a peer that has reset its connection is not taken for a Unix socket', () => {
  expect([inside({ localAddress: '10.0.0.1' }), inside({ destroyed: true })]).toEqual([
    false,
    false,
  ]);
});

const secondsLeft = (options = {}) =>
  deadline({ limitMs: 60_000, ...options }, (_req, res) => {
    res.end(`${Math.ceil(currentDeadline()!.remainingMs() / 5000) * 5}`);
  });

test('a caller on a Unix socket is trusted', async () => {
  const folder = mkdtempSync(path.join(os.tmpdir(), 'timebound-'));
  const socketPath = path.join(folder, 'http');
  const server = http.createServer(secondsLeft()).listen(socketPath);
  afterTest(() => (server.close(), rmSync(folder, { recursive: true, force: true })));
  const reply = await visit('http://a', { socketPath, headers: { 'X-Timeout-Ms': 5000 } });
  expect(reply.text).toBe('5');
});

test("an outsider's deadline is ignored with one warning, unless trustHeader decides", async () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  afterTest(() => warn.mockRestore());
  const headers = { 'X-Timeout-Ms': 5000, 'X-Forwarded-For': '203.0.113.9' };
  const left = async (options) =>
    (await visit(await serve(secondsLeft(options)), { headers })).text;
  expect([await left({ trustHeader: true }), await left({ trustHeader: false })]).toEqual([
    '5',
    '60',
  ]);
  expect(warn).not.toHaveBeenCalled();
  expect([await left({}), await left({})]).toEqual(['60', '60']);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('trustHeader: true'), {}]]);
});

test.each([
  [{}, 'LOW', 'low'],
  [{}, 'critical, low', 'low'],
  [{}, 'urgent', undefined],
  [{ trustHeader: false }, 'critical', undefined],
  [{ priority: 'normal' }, 'critical', undefined],
  [{ priority: () => 'critical' }, 'low', 'critical'],
  [{ priority: () => undefined }, 'low', 'low'],
])('with %j, X-Priority: %s is passed on as %s', async (options: any, given, passed) => {
  const listener = deadline({ limitMs: 5000, ...options }, (_req, res) => {
    res.end(JSON.stringify(deadlineHeaders()));
  });
  const { text } = await visit(await serve(listener), { headers: { 'X-Priority': given } });
  expect(JSON.parse(text)['X-Priority']).toBe(passed);
});
