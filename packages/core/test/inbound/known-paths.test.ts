// The door learns names from what was served before the trouble, so this needs a process with none.

import { deadline } from '../../src/http';
import { client, keepSending } from '../door/support';
import { recordEvents, serve, until } from '../support/servers';

test('a page that was often served is not limited along with slugs that hang', async () => {
  const events = recordEvents({ door: true });
  let started = 0;
  const listener = deadline({ limitMs: 300 }, (req, res) => {
    if (req.url === '/about') res.end();
    else if (req.url === '/about?again') started++;
  });
  const { one, many } = client(await serve(listener));
  for (let i = 0; i < 10; i++) await one('/about');
  let slug = '/';
  await keepSending(
    () => one((slug += 'a')),
    () => events.some(({ type }) => type === 'door.limited'),
  );

  void many(8, '/about?again');
  await until(() => started === 8);
});
