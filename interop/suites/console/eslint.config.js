import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];
const unsafe = [
  "Identifier[name=dangerouslySetInnerHTML]",
  "TemplateElement[value.raw=/innerHTML/i]",
];

export default [
  { ignores: ["vendor"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property }))],
      "no-restricted-syntax": ["error", ...unsafe],
      // The type checker knows the browser's names.
      "no-undef": "off",
    },
  },
];
