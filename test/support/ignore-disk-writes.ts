// A Jest worker writes to disk at any time: its transform cache, and other tests' temporary files.
// That would give every in-process POST an assumed write, so each test file sees a constant `fsWrite`.
// Jest gives each file its own copy of `process`, and child processes see the real value.

const getResourceUsage = process.resourceUsage;

process.resourceUsage = () => ({ ...getResourceUsage(), fsWrite: 0 });

export {};
