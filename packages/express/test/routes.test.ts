import { EXPRESSES } from '../../core/test/support/frameworks';
import { recordEvents, serve } from '../../core/test/support/servers';
import { visit } from '../../core/test/support/visitors';
import { deadline } from '../src';

/** Express 5.0 and 5.1 came with a router that keeps no mount's path. */
const older = Object.assign(() => require('express')(), { Router: require('router22') });

describe.each([...EXPRESSES, { name: "Express 5.1's router", load: () => older }])(
  'a route is named by its pattern on $name',
  ({ load }) => {
    const express = load();
    const expiring = () => express.Router().get(['/:id'], deadline({ limitMs: 0.001 }));

    /** The names that requests for `paths` are given, beneath a sub-app at `/api`. */
    async function namesOf(router, paths: string[]) {
      const events = recordEvents();
      const app = express().use(deadline({ limitMs: 60_000 }));
      const origin = await serve(app.use('/api', express().use(router)));
      for (const path of paths) expect((await visit(`${origin}/API${path}`)).status).toBe(504);
      return [...new Set(events.filter(({ stage }) => stage).map(({ route }) => route))];
    }

    test.each([
      ['/users', ['/USERS/7', '/users/8'], '/users'],
      ['/orders/', ['/orders/7'], '/orders'],
      ['/shops/:shop/items', ['/shops/s/items/7', '/shops/items/Items/7'], '/shops/:shop/items'],
      ['/:tenant/v:version', ['/a%20b/v2/7', '/1/v%CE%A3/7'], '/:tenant/v:version'],
      ['/:a/:b/v:c', ['/1/mine/v1/7'], '/:a/:b/v:c'],
    ])('at %s', async (mount, paths, name) => {
      const router = express.Router().use(mount, expiring());
      expect(await namesOf(router, paths)).toEqual([`/api${name}/:id`]);
    });

    test('at a RegExp', async () => {
      const router = express.Router().use(/^\/v\d+/, expiring());
      const names = await namesOf(router, ['/v77/7', '/v88/7']);
      expect(names).toEqual([express === older ? '/api/*/:id' : '/api/^\\/v\\d+//:id']);
    });

    test('though the app has changed a parameter', async () => {
      const router = express.Router().use('/:tenant', expiring());
      router.param('tenant', (req, _res, next) => ((req.params.tenant = 'id'), next()));
      expect(await namesOf(router, ['/acme/7', '/evil/7'])).toEqual(['/api/:tenant/:id']);
    });

    test('without the mounts of a router that is called from a function', async () => {
      const hidden = express.Router().use('/:a/:b', express.Router());
      const router = express.Router().use((req, res, next) => hidden(req, res, next));
      expect(await namesOf(router.use('/shop', expiring()), ['/shop/7'])).toEqual([
        '/api/shop/:id',
      ]);
    });

    test('without the mounts that the request has passed through', async () => {
      const passing = express.Router().use('/shop', express.Router());
      const router = express.Router().use('/:any', express.Router()).use(passing);
      router.use('/shop/items', expiring());
      expect(await namesOf(router, ['/shop/items/7'])).toEqual(['/api/shop/items/:id']);
    });
  },
);
