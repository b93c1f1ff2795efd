import { ApolloServer, type ApolloServerPlugin } from '@apollo/server';
import { unwrapResolverError } from '@apollo/server/errors';
import { expressMiddleware } from '@as-integrations/express5';
import express, { type Express } from 'express';
import type { GraphQLSchema } from 'graphql';
import { isDeadlineExceeded, markWrite } from 'timebound';
import { deadline } from 'timebound/express';

const isLate = (error: unknown): boolean => isDeadlineExceeded(unwrapResolverError(error));

const deadlinePlugin: ApolloServerPlugin = {
  requestDidStart: async () => ({
    async didResolveOperation({ operation }) {
      if (operation?.operation === 'mutation') markWrite();
    },
    // Apollo would answer 200, even with nothing but errors to show.
    async willSendResponse({ errors, response: { body, http } }) {
      if (body.kind !== 'single' || !errors?.some(isLate)) return;
      const fields = Object.values(body.singleResult.data ?? {});
      if (fields.every((field) => field === null)) http.status = 504;
    },
  }),
};

export async function createApp(schema: GraphQLSchema): Promise<Express> {
  const apollo = new ApolloServer({
    schema,
    plugins: [deadlinePlugin],
    formatError: (formatted, error) =>
      isLate(error) ? { ...formatted, extensions: { code: 'DEADLINE_EXCEEDED' } } : formatted,
  });
  await apollo.start();

  const app = express();
  app.use('/graphql', deadline({ limitMs: 2000, assumeWrites: false }));
  app.use('/graphql', express.json(), expressMiddleware(apollo));
  return app;
}
