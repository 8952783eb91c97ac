import { createRequire } from "node:module";

// What the page takes from the browser. Any other undefined name is a finding.
const BROWSER = ["document", "requestAnimationFrame", "ResizeObserver", "window"];

// ESLint is installed outside the checkout, so it is found from the program that is running.
const { builtinRules } = createRequire(process.argv[1])("eslint/use-at-your-own-risk");
const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);

export default [
  { ignores: ["python/recscope/_views/page/vendor/"] },
  {
    files: ["**/*.js"],
    languageOptions: {
      sourceType: "module",
      globals: Object.fromEntries(BROWSER.map((name) => [name, "readonly"])),
    },
    rules: Object.fromEntries(recommended.map(([name]) => [name, "error"])),
  },
];
