import { PrismaPg } from '@prisma/adapter-pg';
import { deadlinePrisma } from 'timebound/prisma';

// The class that `prisma generate` has written for your schema.
declare const PrismaClient: new (options: { adapter: PrismaPg }) => { $connect(): Promise<void> };

const adapter = new PrismaPg({ connectionString: process.env.DATABASE_URL });
export const prisma = deadlinePrisma(new PrismaClient({ adapter }));
