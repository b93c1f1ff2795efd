import type { Pool } from 'pg';
import { deadlinePool } from '../../pg/src';
import { noteLookupsKeptApart } from '../../pg/src/merged-lookups';
import { markPatched, unsupported } from '../../sql/src';
import { batchByDeadline, type Loader } from './batching';

/** What Prisma's types leave out of a client. One made by `$extends` shares these with its origin. */
interface Internals {
  readonly _clientVersion?: string;
  readonly _requestHandler: { readonly dataloader: Loader };
  readonly _engineConfig: { readonly adapter?: AdapterFactory };
}

interface AdapterFactory {
  readonly adapterName: string;
  connect(): Promise<{ underlyingDriver(): Pool }>;
}

/**
 * Makes a Prisma 7 client on `@prisma/adapter-pg` obey the ambient deadline, as `deadlinePool` does
 * for a `pg.Pool`, and returns that same client. Call it before the client's first query. A second
 * call changes nothing.
 *
 * @example
 * const prisma = deadlinePrisma(new PrismaClient({ adapter: new PrismaPg({ connectionString }) }));
 */
export function deadlinePrisma<Client extends { $connect(): Promise<void> }>(
  prisma: Client,
): Client {
  const { loader, factory } = checkClient(prisma);
  if (!markPatched(loader)) return prisma;

  batchByDeadline(loader);
  // The adapter makes a pool each time that the client connects.
  const connect = factory.connect.bind(factory);
  factory.connect = async (): ReturnType<typeof connect> => {
    const adapter = await connect();
    noteLookupsKeptApart(deadlinePool(adapter.underlyingDriver()));
    return adapter;
  };
  return prisma;
}

function checkClient(value: unknown): { loader: Loader; factory: AdapterFactory } {
  const client = value as Internals | undefined;
  const version = client?._clientVersion;
  if (typeof version !== 'string') throw mustBe('a PrismaClient');
  if (!version.startsWith('7.')) throw mustBe(`of version 7, got ${version}`);

  const { _requestHandler, _engineConfig } = client as Internals;
  const factory = _engineConfig.adapter;
  if (factory?.adapterName !== '@prisma/adapter-pg') {
    throw mustBe(`on @prisma/adapter-pg, got ${factory?.adapterName ?? 'no driver adapter'}`);
  }
  return { loader: _requestHandler.dataloader, factory };
}

function mustBe(expected: string): TypeError {
  return unsupported('deadlinePrisma()', `prisma must be ${expected}`);
}
