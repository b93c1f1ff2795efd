import { createClient } from 'redis';
import { bulkhead, isDeadlineExceeded, withDeadline } from 'timebound';

export const redis = createClient({ url: process.env.REDIS_URL ?? 'redis://localhost' });
const cache = bulkhead({ name: 'redis' });

export async function cached(key: string): Promise<string | null> {
  try {
    return await withDeadline(100, () => cache.run(() => redis.get(key)));
  } catch (error) {
    if (isDeadlineExceeded(error)) return null;
    throw error;
  }
}
