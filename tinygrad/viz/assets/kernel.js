// What did the compiler do to this kernel? Its stages, from the rewrites to the assembly.

const LANGUAGES = { llvm: "LLVM", c: "C", opencl: "OpenCL", spirv: "SPIR-V", cuda: "CUDA" };
const STAGES = { rewrites: "Rewrites", spec: "Spec", plan: "Plan", ir: "Kernel IR", source: "Source", assembly: "Assembly" };

const whyMissing = (stage, { language }) =>
  stage === "assembly" && !["llvm", "c"].includes(language)
    ? "There is no assembly for this kernel. Only kernels of the CPU have it."
    : "This was left out of the page, which keeps the code of the costliest kernels. The first view says how much is missing.";

// "Plan(a=1, b=(2, 3))" has the fields [["a", "1"], ["b", "(2, 3)"]].
const planFields = (plan) => [...plan.matchAll(/(\w+)=(.*?)(?=, \w+=|\)(?::|$))/g)].map((match) => match.slice(1));
const launchOf = (plan) => plan.split("): ")[1]; // as in "6 work items on 2 threads"

function planStage({ plan, search, trials }, { sizes }) {
  if (!plan) return empty("This kernel has no plan.");
  const chosen = new Map(planFields(plan));
  const difference = (other) => {
    if (other === plan) return "the plan above";
    const changed = planFields(other).filter(([name, value]) => chosen.get(name) !== value).map((field) => field.join("="));
    if (launchOf(other) !== launchOf(plan)) changed.push(launchOf(other));
    const isSameKind = other.split("(")[0] === plan.split("(")[0];
    return isSameKind && changed.length ? changed.join(", ") : other;
  };
  const time = (seconds) => (seconds ? formatSeconds(seconds) : "–");
  const rows = trials.map(([other, seconds, best, verdict]) =>
    html("tr", { class: verdict === "won" && "won", title: other },
      html("td", {}, html("code", {}, difference(other))), figure(time(seconds)), figure(time(best)), html("td", {}, verdict)));
  const advice = Object.keys(sizes).some(isLaunchSize) ? "BEAM tunes only kernels of fixed sizes." : "BEAM=2 searches for a faster one.";
  const headings = ["Candidate, where it differs from the plan", "Time#", "Best so far#", "Verdict"];
  return html("div", { class: "padded" },
    html("code", { id: "plan" }, plan),
    html("h3", {}, "Search"),
    html("p", {}, search || `This is the default plan. ${advice}`),
    rows.length > 0 && plainTable("trials", headings, rows));
}

function rewritesStage(steps, chosen, fields) {
  if (!steps.length) return empty("No rewrite was recorded for this kernel.");
  const items = steps.map((step, number) => [
    step.pass !== steps[number - 1]?.pass && html("h3", {}, step.pass),
    html("a", { href: link({ ...fields, step: number }), title: step.rule, tabindex: number === chosen ? 0 : -1 }, html("span", { class: "clip" }, step.rule), quiet(isolated(step.subject))),
  ]);
  const { pass, rule, about, before, after } = steps[chosen];
  const side = (id, title, content) => html("div", { id }, html("h3", {}, title), content);
  return html("div", { class: "split" },
    html("div", { class: "side" }, html("div", { class: "list", id: "steps" }, items)),
    html("div", { class: "padded" },
      html("h2", { id: "rule" }, quiet(`${pass} / `), rule),
      html("p", {}, about),
      html("div", { class: "pair" },
        side("before", "Before", sideOfChange(before, after, "removed")),
        side("after", "After", sideOfChange(after, before, "added")))));
}

class KernelView {
  constructor() {
    if (!trace.kernels.length) {
      this.element = empty(whyNoKernels());
      return;
    }
    this.search = searchBox("Search kernels and lines");
    this.list = html("div", { class: "list", id: "kernel-list" });
    this.report = html("div", { class: "report" });
    this.element = html("div", { class: "split" }, html("div", { class: "side" }, this.search, this.list), this.report);
    const toKernel = (step) => () =>
      amend({ kernel: neighbour(this.found, this.kernel, step)?.number, program: null, launch: null, step: null });
    const toStage = (step) => () => amend({ stage: neighbour(Object.keys(STAGES), this.stage, step) });
    const toStep = (step) => () => amend({ stage: "rewrites", step: clamp(this.step + step, 0, this.steps.length - 1) });
    this.keys = { Enter: toKernel(0), j: toKernel(1), k: toKernel(-1), "]": toStage(1), "[": toStage(-1), n: toStep(1), p: toStep(-1) };
  }

  async show(fields) {
    if (!this.report) return;
    if (fields.lost) {
      [this.kernel, this.steps, this.step] = [null, [], 0];
      this.listKernels(fields);
      replace(this.report, empty(`This run has no kernel ${fields.lost}. The link may be from another.`));
      return;
    }
    const kernel = trace.kernels[fields.kernel] ?? trace.costliest[0];
    // One kernel may serve many launches, and the first of them holds its rewrites.
    const isNamed = trace.programs[fields.program]?.launches?.[fields.launch] === kernel.number;
    const { program, launch } = isNamed ? fields : kernel;
    const details = await part(`kernel-${kernel.number}`);
    this.steps = kernel.program === null ? [] : ((await part(`steps-${kernel.program}`))[kernel.launch] ?? []);
    this.step = indexIn(fields.step, this.steps.length) ?? 0;
    this.stage = Object.hasOwn(STAGES, fields.stage) ? fields.stage : this.steps.length ? "rewrites" : "spec";
    this.kernel = kernel;
    this.listKernels(fields);
    const here = { ...fields, kernel: kernel.number };
    const scrolled = byId("steps")?.scrollTop ?? 0;
    replace(this.report, this.heading(program, launch), this.tabs(here), html("div", { id: "stage", tabindex: 0 }, this.content(details, here)));
    const steps = byId("steps");
    if (steps) {
      steps.scrollTop = scrolled;
      markCurrent(steps, steps.querySelectorAll("a")[this.step]);
    }
  }

  listKernels({ q, stage }) {
    this.search.value = q ?? "";
    this.found = trace.costliest.filter((kernel) => matches(kernel.words, q ?? ""));
    const scrolled = this.list.scrollTop;
    replace(this.list, this.found.map(({ number, name, seconds }) =>
      html("a", { href: link({ view: "kernel", kernel: number, stage, q }), title: name, tabindex: number === this.kernel?.number ? 0 : -1 },
        swatch(number), html("bdi", { class: "clip" }, name), quiet(formatSeconds(seconds)))));
    this.list.scrollTop = scrolled;
    markCurrent(this.list, this.list.children[this.found.indexOf(this.kernel)]);
  }

  heading(program, launch) {
    const { kernel } = this;
    const share = `${(100 * kernel.share).toFixed(1)}% of kernel time`;
    return html("div", { class: "heading" },
      html("h2", { id: "name" }, swatch(kernel.number), isolated(kernel.name)),
      html("p", {},
        quiet(`${trace.devices[kernel.device].name} · ${share} · ${kernelSummary(kernel)}`),
        kernel.blocks.length > 0 && quiet(" · in ", isolated(kernel.blocks.join(", "))),
        program !== null && [quiet(" · "), html("a", { href: link({ view: "graph", program, launch }) }, "Show in the graph")]),
      html("div", { class: "origins" }, kernel.lines.map(originLine)));
  }

  tabs(here) {
    const remarks = { rewrites: this.steps.length, source: LANGUAGES[this.kernel.language] };
    return html("nav", { id: "stages", "aria-label": "Stages" }, Object.entries(STAGES).map(([stage, title]) =>
      html("a", { href: link({ ...here, stage }), "aria-current": stage === this.stage && "true" },
        title, remarks[stage] ? ` (${remarks[stage]})` : null)));
  }

  content(details, here) {
    if (this.stage === "rewrites") return rewritesStage(this.steps, this.step, here);
    if (this.stage === "plan") return planStage(details, this.kernel);
    return details[this.stage] ? listing(details[this.stage]) : empty(whyMissing(this.stage, this.kernel));
  }
}
