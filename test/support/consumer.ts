import fs from 'node:fs';
import path from 'node:path';
import { ROOT, run, runTool } from './commands';

/** Copies the work tree as a clone would have it, and commits it to a repository of its own. */
export function copyCheckout(folder: string) {
  const files = run(ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const file of files.split('\0').filter(Boolean)) {
    const source = path.join(ROOT, file);
    if (fs.existsSync(source)) fs.cpSync(source, path.join(folder, file));
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];
  run(folder, 'git', 'init');
  run(folder, 'git', 'add', '.');
  run(folder, 'git', ...identity, 'commit', '--no-gpg-sign', '--message', 'Snapshot');
}

/** A user's project, outside the checkout. */
export class Consumer {
  constructor(private readonly folder: string) {
    fs.writeFileSync(path.join(folder, 'package.json'), '{ "private": true }');
  }

  install(packages: string[]) {
    run(this.folder, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', ...packages);
  }

  /** What is installed, by its folder. */
  versions(): Record<string, string> {
    const lock = JSON.parse(fs.readFileSync(path.join(this.folder, 'package-lock.json'), 'utf8'));
    const installed = Object.entries<any>(lock.packages).filter(([folder]) => folder !== '');
    return Object.fromEntries(installed.map(([folder, { version }]) => [folder, version]));
  }

  /** Runs a script, and returns what it printed. */
  evaluate(script: string) {
    return run(this.folder, process.execPath, '--no-deprecation', '--eval', script).trim();
  }

  /** Runs a program of `test/consumers/` without its types, and returns what it printed. */
  runUntyped(program: string) {
    const source = path.join(ROOT, `test/consumers/${program}.ts`);
    const options = ['--bundle', '--platform=node', '--packages=external'];
    return this.evaluate(runTool(ROOT, this.folder, 'esbuild', source, ...options));
  }

  /**
   * What the project's TypeScript finds wrong in timebound's declarations. Those of other packages
   * are left out, since their errors would hide ours.
   */
  errorsInTypesOf(entries: string[], module: string): string[] {
    const imports = entries.map((entry, index) => `export * as entry${index} from '${entry}';`);
    const file = module === 'commonjs' ? 'entries.ts' : 'entries.mts';
    fs.writeFileSync(path.join(this.folder, file), imports.join('\n'));
    const options = {
      strict: true,
      esModuleInterop: true,
      target: 'es2020',
      types: ['node'],
      module,
    };
    const errors = this.evaluate(`
      const ts = require('typescript');
      const { options } = ts.convertCompilerOptionsFromJson(${JSON.stringify(options)}, '.');
      const program = ts.createProgram(['${file}'], options);
      const isOurs = ({ fileName }) => fileName === '${file}' || fileName.includes('/timebound/dist/');
      for (const source of program.getSourceFiles().filter(isOurs)) {
        const found = [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
        for (const { messageText } of found) {
          console.log(source.fileName, ts.flattenDiagnosticMessageText(messageText, ' '));
        }
      }`);
    return errors.split('\n').filter(Boolean);
  }

  /** Runs `source` as a test file with the project's Jest, unconfigured, and returns the report. */
  runJest(source: string) {
    fs.writeFileSync(path.join(this.folder, 'consumer.test.js'), source);
    // NODE_OPTIONS has the flag that lets Jest load ES modules, which a user's Jest lacks.
    const command = ['-u', 'NODE_OPTIONS', 'node_modules/.bin/jest', '--json'];
    return JSON.parse(run(this.folder, 'env', ...command));
  }

  has(name: string) {
    return fs.existsSync(path.join(this.folder, 'node_modules', name));
  }

  /**
   * Compiles programs of `test/consumers/` with the project's own TypeScript, checking every
   * declaration file on the way, then runs each and returns what it printed.
   */
  compileAndRun(type: 'commonjs' | 'module', programs: string[]) {
    const folder = path.join(this.folder, type);
    const compilerOptions = {
      strict: true,
      skipLibCheck: false,
      module: 'node16',
      target: 'es2022',
      lib: ['es2022'],
      types: ['node'],
    };
    const files = programs.map((program) => `${program}.ts`);
    fs.cpSync(path.join(ROOT, 'test/consumers'), folder, { recursive: true });
    fs.writeFileSync(path.join(folder, 'package.json'), JSON.stringify({ type }));
    fs.writeFileSync(
      path.join(folder, 'tsconfig.json'),
      JSON.stringify({ compilerOptions, files }),
    );
    runTool(this.folder, folder, 'tsc');
    return programs.map((program) => run(folder, process.execPath, `${program}.js`).trim());
  }
}
