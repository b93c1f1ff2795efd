import { PrismaPg } from '@prisma/adapter-pg';
import { Pool } from 'pg';
import { usePostgres } from '../../pg/test/support/postgres';
import { fallbackContract, postgresServer } from '../../sql/test/contract';
import { deadlinePrisma } from '../src';
import { useGeneratedClient } from './support/client';

const server = postgresServer(usePostgres());
const generated = useGeneratedClient();

fallbackContract({
  name: 'Prisma',
  server,
  open(config) {
    const pool = new Pool(config);
    const adapter = new PrismaPg(pool, { disposeExternalPool: true });
    const prisma = deadlinePrisma(new generated.PrismaClient({ adapter }));
    // A Prisma query starts only when it is awaited.
    const createQuery = (client: any) => async (sql: string) => await client.$queryRawUnsafe(sql);
    return {
      query: createQuery(prisma),
      transaction: (work) => prisma.$transaction((client: any) => work(createQuery(client))),
      busy: () => pool.totalCount - pool.idleCount,
      end: () => prisma.$disconnect(),
    };
  },
});
