import { type DocumentNode, getOperationAST, print } from 'graphql';
import { deadlineFetch } from 'timebound/fetch';

const sendQuery = deadlineFetch({ idempotent: true, graceMs: 0 });
const sendMutation = deadlineFetch();

export function graphql(url: string, document: DocumentNode, variables = {}): Promise<Response> {
  const send = getOperationAST(document)?.operation === 'query' ? sendQuery : sendMutation;
  return send(url, {
    method: 'POST',
    headers: { 'Content-Type': 'application/json' },
    body: JSON.stringify({ query: print(document), variables }),
  });
}
