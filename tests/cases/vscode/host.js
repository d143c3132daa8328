// Stands in for VS Code: loads the unpacked extension, does what the JSON on standard input says,
// and prints what the user would have seen.
const fs = require("fs");
const Module = require("module");
const path = require("path");

const { command, answers = [], configurations = [], hpcPath = "", open } = JSON.parse(fs.readFileSync(0));
const folder = { name: "work", uri: { fsPath: process.cwd() } };
const seen = { questions: [], messages: [], errors: [] };
const commands = {};

const vscode = {
  ProgressLocation: {},
  DebugAdapterExecutable: function (program, args, { cwd }) {
    Object.assign(this, { argv: [program, ...args], cwd });
  },
  commands: { registerCommand: (name, run) => (commands[name] = run) },
  debug: {
    registerDebugConfigurationProvider: (_, provider) =>
      (commands.resolve = () => provider.resolveDebugConfiguration(folder, configurations[0] ?? {})),
    registerDebugAdapterDescriptorFactory: (_, factory) =>
      (commands.adapter = () => factory.createDebugAdapterDescriptor({ workspaceFolder: folder })),
  },
  workspace: {
    workspaceFolders: [folder],
    textDocuments: [],
    getConfiguration: () => ({ get: () => hpcPath, inspect: () => ({ workspaceFolderValue: configurations }) }),
  },
  window: {
    activeTextEditor: open && { document: open },
    withProgress: (_, work) => work(),
    showInformationMessage: (text) => seen.messages.push(text),
    showErrorMessage: (text) => seen.errors.push(text),
    showInputBox: async ({ validateInput }) => {
      while (validateInput(answers[0])) seen.errors.push(validateInput(answers.shift()));
      return answers.shift();
    },
    showQuickPick: async (items, { canPickMany }) => {
      seen.questions.push(items);
      const wanted = answers.shift();
      if (wanted === null) return undefined;
      return canPickMany ? items.filter(({ label }) => wanted.includes(label)) : items.find(({ label }) => label === wanted);
    },
  },
};

const load = Module._load;
Module._load = (name, ...rest) => (name === "vscode" ? vscode : load(name, ...rest));
require(path.resolve(process.argv[2])).activate({ subscriptions: [] });
Promise.resolve()
  .then(commands[command])
  .catch((error) => void seen.errors.push(error.message))
  .then((result) => console.log(JSON.stringify({ result, ...seen })));
