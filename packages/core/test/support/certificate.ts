import { generate } from 'selfsigned';

let made: Promise<{ key: string; cert: string }> | undefined;

/**
 * A self-signed certificate for `localhost` and `127.0.0.1`, made once per test file. Give the
 * result to a server, and its `cert` to a client as `ca`.
 */
export function certificate() {
  return (made ??= generate([{ name: 'commonName', value: 'localhost' }], {
    keyType: 'ec',
    algorithm: 'sha256',
    extensions: [
      { name: 'basicConstraints', cA: true },
      {
        name: 'subjectAltName',
        altNames: [
          { type: 2, value: 'localhost' },
          { type: 7, ip: '127.0.0.1' },
        ],
      },
    ],
  }).then((pems) => ({ key: pems.private, cert: pems.cert })));
}
