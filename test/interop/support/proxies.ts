import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { findProgram, freePort } from '../../../packages/core/test/support/programs';
import { afterTest, until } from '../../../packages/core/test/support/servers';

/** A test's client sends this header to have the proxy take it for one at another address. */
export const POSING_AS = 'X-Posing-As';

const NGINX_TEMPORARY = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];

/**
 * Runs nginx in front of `origins` until the test ends, and returns its own origin.
 *
 * @param more Configuration for the `http` block, for the one location, and for each upstream server.
 */
export function nginx(
  origins: string[],
  more: { http?: string; proxy?: string; server?: string } = {},
) {
  const servers = origins.map((origin) => `server ${new URL(origin).host} ${more.server ?? ''};`);
  return startProxy(
    'nginx',
    ['-p', '.', '-c', 'config', '-e', 'stderr'],
    (address) => `
      daemon off;
      master_process off;
      pid pid;
      events {}
      http {
        access_log off;
        ${NGINX_TEMPORARY.map((name) => `${name}_temp_path ${name};`).join(' ')}
        set_real_ip_from 127.0.0.1;
        real_ip_header ${POSING_AS};
        upstream service { ${servers.join(' ')} }
        ${more.http ?? ''}
        server {
          listen ${address};
          location / {
            ${more.proxy ?? ''}
            proxy_pass http://service;
          }
        }
      }`,
  );
}

/**
 * Runs HAProxy in front of `origins` until the test ends, and returns its own origin.
 *
 * @param more Configuration for the one proxy, and for each of its servers.
 */
export function haproxy(origins: string[], more: { proxy?: string; server?: string } = {}) {
  const servers = origins.map(
    (origin, i) => `server s${i} ${new URL(origin).host} ${more.server ?? ''}`,
  );
  return startProxy(
    'haproxy',
    ['-W', '-f', 'config', '-p', 'pid'],
    (address) => `
      listen service
        mode http
        bind ${address}
        balance roundrobin
        timeout connect 5s
        timeout client 30s
        timeout server 30s
        http-request set-src req.hdr_ip(${POSING_AS})
        ${more.proxy ?? ''}
        ${servers.join('\n')}
      `,
  );
}

/** Starts a program that reads the file `config`, and writes the file `pid` once it is listening. */
async function startProxy(name: string, args: string[], config: (address: string) => string) {
  const program = findProgram(name);
  const cwd = mkdtempSync(path.join(tmpdir(), `timebound-${name}-`));
  afterTest(() => rmSync(cwd, { recursive: true, force: true }));
  const address = `127.0.0.1:${await freePort()}`;
  writeFileSync(path.join(cwd, 'config'), `${config(address).trim()}\n`);

  const proxy = spawn(program, args, { cwd, stdio: ['ignore', 'ignore', 'pipe'] });
  const exited = once(proxy, 'exit');
  afterTest(() => (proxy.kill(), exited));
  let log = '';
  proxy.stderr.on('data', (chunk) => (log = (log + chunk).slice(-4000)));
  await until(() => {
    if (proxy.exitCode !== null) throw new Error(`${name} did not start:\n${log}`);
    return existsSync(path.join(cwd, 'pid'));
  });
  return `http://${address}`;
}
