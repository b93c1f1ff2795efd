/**
 * A map that forgets the keys used longest ago. It holds at most twice `keep` entries, and a key
 * stays until at least `keep` others have been used. Two generations make every step constant time.
 */
export class RecentMap<Key, Value> {
  private young = new Map<Key, Value>();
  private old = new Map<Key, Value>();

  constructor(
    private readonly keep: number,
    private readonly create: (key: Key) => Value,
  ) {}

  /** The value for `key`, if it is there. That counts as a use. */
  get(key: Key): Value | undefined {
    return this.young.get(key) ?? (this.old.has(key) ? this.obtain(key) : undefined);
  }

  /** The value for `key`, created if it is new or was forgotten. */
  obtain(key: Key): Value {
    let value = this.young.get(key);
    if (value !== undefined) return value;
    // V8 keeps the whole of a string alive for a slice of it, such as a URL for its origin.
    const own = typeof key === 'string' ? (JSON.parse(JSON.stringify(key)) as Key) : key;
    value = this.old.get(key) ?? this.create(own);
    this.old.delete(key);
    if (this.young.size >= this.keep) {
      this.old = this.young;
      this.young = new Map();
    }
    this.young.set(own, value);
    return value;
  }

  entries(): [Key, Value][] {
    return [...this.old, ...this.young];
  }
}
