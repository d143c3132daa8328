// A row of lanes for each node. Positions and widths are in percent of the whole time.
export default {
  props: { nodes: Array, ticks: Array },
  emits: ["open"],
  template: `
    <div class="timeline">
      <template v-for="node in nodes">
        <a :href="'/nodes/' + node.name">{{ node.name }}</a>
        <div class="lanes" :style="{height: node.lanes * laneHeight + 8 + 'px'}">
          <i v-for="[task, title, tone, lane, left, width] in node.bars" :class="tone" :title="title"
            :style="{top: lane * laneHeight + 5 + 'px', height: laneHeight - 2 + 'px', left: left + '%', width: width + '%'}"
            @click="$emit('open', task)"></i>
        </div>
      </template>
      <span></span>
      <div class="ticks"><span v-for="tick in ticks">{{ tick }}</span></div>
    </div>`,
  computed: {
    laneHeight() {
      return this.nodes.reduce((sum, node) => sum + node.lanes, 0) > 40 ? 7 : 20;
    },
  },
};
