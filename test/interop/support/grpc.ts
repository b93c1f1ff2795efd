import { promisify } from 'node:util';
import * as grpc from '@grpc/grpc-js';

const encode = (message: unknown) => Buffer.from(JSON.stringify(message));
const decode = (bytes: Buffer) => JSON.parse(String(bytes));

/** The one method of the tests' gRPC service. Its messages are JSON. */
export const ASK = {
  path: '/test.Clock/Ask',
  requestStream: false,
  responseStream: false,
  requestSerialize: encode,
  requestDeserialize: decode,
  responseSerialize: encode,
  responseDeserialize: decode,
};

/** Serves `ask` on a free loopback port. */
export async function listen(ask: grpc.handleUnaryCall<unknown, unknown>) {
  const server = new grpc.Server();
  server.addService({ ask: ASK }, { ask });
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind('127.0.0.1:0', grpc.ServerCredentials.createInsecure());
  return { server, origin: `http://127.0.0.1:${port}` };
}
