// The page's files become one script and share their globals, so each is linted as a part of it.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join } from "node:path";

const PAGE = "python/recscope/_views/page";

// What the page takes from the browser. Any other undefined name is a finding.
const BROWSER = ["document", "requestAnimationFrame", "ResizeObserver", "window"];

// ESLint is installed outside the checkout, so it is found from the program that is running.
const { builtinRules } = createRequire(process.argv[1])("eslint/use-at-your-own-risk");
const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);

const read = (name) => readFileSync(join(import.meta.dirname, PAGE, name), "utf8");
const scripts = read("__init__.py")
  .match(/^_SCRIPTS = \(([^)]*)\)/m)[1]
  .match(/[\w-]+\.js/g);
const texts = scripts.map(read);
const countLines = (parts) => parts.reduce((sum, text) => sum + text.split("\n").length, 0);

// It lints the whole script for each file, and keeps the findings on that file's lines.
const asOneScript = {
  preprocess: () => [texts.join("\n")],
  postprocess([messages], path) {
    const index = scripts.indexOf(basename(path));
    if (index < 0) {
      return [{ line: 1, column: 1, severity: 2, message: "This file is not in _SCRIPTS." }];
    }
    const [before, last] = [index, index + 1].map((end) => countLines(texts.slice(0, end)));
    return messages
      .filter(({ line }) => before < line && line <= last)
      .map(({ line, endLine = line, ...rest }) => ({
        ...rest,
        line: line - before,
        endLine: endLine - before,
      }));
  },
};

export default [
  {
    files: [`${PAGE}/*.js`],
    processor: asOneScript,
    languageOptions: {
      sourceType: "script",
      parserOptions: { ecmaFeatures: { impliedStrict: true } },
      globals: Object.fromEntries(BROWSER.map((name) => [name, "readonly"])),
    },
    rules: Object.fromEntries(recommended.map(([name]) => [name, "error"])),
  },
];
