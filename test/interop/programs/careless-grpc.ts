// A gRPC server that calls `process.argv[2]` twice and awaits one of the calls. It prints its origin.

import { deadlineFetch } from 'timebound/fetch';
import { unary } from '../recipes/grpc-server';
import { listen } from '../support/grpc';

const call = () => deadlineFetch()(process.argv[2]);

void listen(unary(60_000, () => (void call(), call()))).then(({ origin }) => console.log(origin));
