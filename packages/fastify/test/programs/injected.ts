import fastify from 'fastify';
import { currentDeadline } from '../../../core/src';
import { deadline } from '../../src';

async function main() {
  const app = fastify().register(deadline, { limitMs: 5000 });
  app.post('/', async (request) => [request.body, currentDeadline() === request.deadline]);
  app.get('/', { config: { deadline: { limitMs: 100 } } }, () => new Promise(() => {}));
  const served = await app.inject({ method: 'POST', url: '/', payload: { a: 1 } });
  console.log(JSON.stringify([served.json(), (await app.inject('/')).json()]));
}

void main();
