# Vega-Lite for one panel of each kind of chart. Filled and solid is measured; hollow and dashed is predicted.
# A layer is drawn if any of the panel's marks has the field in its `description`. `span` is the panel's width.

# Okabe and Ito's colours, which stay apart for colour-blind readers, and four more.
palette: &palette ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444", "#6a3d9a", "#8c564b"]
image_widths: {1: 640, 2: 440, 3: 340}  # by the number of panels
image:
  {columns: 3, spacing: 32, padding: 20, background: white, resolve: {scale: {color: independent, x: independent, y: independent}},
   config: {
    font: "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif", view: {stroke: null}, text: {fontSize: 12, color: &ink "#1b2430"},
    axis: {labelColor: &muted "#5b6573", titleColor: *muted, labelFontSize: 11, titleFontSize: 11, titleFontWeight: normal, labelOverlap: greedy, labelSeparation: 4, tickCount: 5, gridColor: "#e7eaee", domainColor: "#c5cbd3", tickColor: "#c5cbd3"},
    legend: {symbolType: circle, symbolOpacity: 1, orient: bottom, titleOrient: left, columns: 6, offset: 6, labelLimit: 290, labelFontSize: 12, titleFontSize: 12, labelColor: *ink, titleColor: *ink},
    title: {anchor: start, frame: bounds, color: *ink, fontSize: 17, subtitleColor: *muted, subtitleFontSize: 12, offset: 14}}}
panel_title: {fontSize: 13, offset: 8}

bars:
  height: {step: 32}
  encoding:
    x: {field: value, type: quantitative, stack: null, axis: {grid: false}}
    y: {field: label, type: nominal, sort: null, axis: null}
  layer:
    - description: value
      mark: {type: bar, height: 10, yOffset: 7, fill: {expr: "datum.predicted ? 'white' : datum.is_pale ? '#56b4e9' : '#0072b2'"}, strokeWidth: 1.2,
             stroke: {expr: "datum.predicted ? '#a15c07' : null"}, strokeDash: &dashed {expr: "datum.predicted ? [4, 3] : [1, 0]"}}
      encoding: &tip {tooltip: {field: tip}}
    - {description: label, mark: {type: text, align: left, dy: -7, limit: {expr: "span - 8 - 7 * length(datum.text)"}}, encoding: {<<: *tip, x: {value: 0}, text: {field: label}}}
    - {description: text, mark: {type: text, align: right, dy: -7, color: {expr: "datum.predicted ? '#a15c07' : '#1b2430'"}}, encoding: {<<: *tip, x: {value: width}, text: {field: text}}}
    - {description: peak, mark: {type: tick, size: 12, yOffset: 7, thickness: 2, color: *ink, opacity: 1}, encoding: {x: {field: peak}}}
    - {description: published, mark: {type: point, shape: diamond, filled: true, size: 80, yOffset: 7, color: *ink, opacity: 1}, encoding: {<<: *tip, x: {field: published}}}

lines: &lines
  height: 190
  encoding:
    x: {field: x, type: quantitative}
    y: {field: value, type: quantitative}
    color: {field: series, type: nominal, scale: {range: *palette}, legend: {}}
  layer:
    - {description: peak, mark: {type: rule, strokeWidth: 1}, encoding: {x: null, y: {field: peak}, color: {value: *ink}}}
    - {description: guide, mark: {type: line, strokeDash: [4, 3], strokeWidth: 1}, encoding: {y: {field: guide}}}
    - {description: value, mark: {type: line, strokeWidth: 1.8, strokeDash: *dashed}}
    - &dots {description: value, mark: {type: circle, size: 48, opacity: 1}, encoding: *tip}
    - {description: predicted, mark: {type: circle, size: 18, opacity: {expr: "datum.predicted ? 1 : 0"}}, encoding: {<<: *tip, color: {value: white}}}

steps: {<<: *lines, layer: [{description: value, mark: {type: line, interpolate: step-after, strokeDash: *dashed}}, *dots]}

dots:
  <<: *lines
  layer:
    - description: bandwidth
      transform:
        - aggregate: [{op: min, field: x, as: low}, {op: max, field: x, as: high}, {op: max, field: top, as: top}, {op: max, field: bandwidth, as: bandwidth}]
        - {calculate: "datum.top ? 1000 * datum.top / datum.bandwidth : datum.high", as: ridge}
        - {calculate: "[min(datum.low, datum.ridge) / 2, datum.ridge, max(datum.high, datum.ridge) * 2]", as: x}
        - flatten: [x]
        - {calculate: "min(datum.top || MAX_VALUE, datum.x * datum.bandwidth / 1000)", as: value}
      mark: {type: line, strokeWidth: 1.2}
      encoding: {color: {value: *ink}}
    - {description: value, mark: {type: circle, size: 36, opacity: 0.7}, encoding: *tip}

cells:
  height: {step: 30}
  encoding:
    x: {field: x, type: ordinal, axis: &bare {labelAngle: 0, ticks: false, domain: false, labelPadding: 4}}
    y: {field: label, type: ordinal, axis: *bare}
  layer:
    - {description: text, mark: {type: rect, stroke: white, strokeWidth: 2, fill: {expr: "'' + (datum.shade ? hcl(255, datum.predicted ? 0 : 5 + 30 * min(datum.shade, 1), 97 - 27 * min(datum.shade, 1)) : '#fbeeea')"}}, encoding: *tip}
    - {description: text, mark: {type: text, dy: -6, fontSize: 11, opacity: &if_room {expr: "span / datum.column_count > 44 ? 1 : 0"}}, encoding: {<<: *tip, text: {field: text}}}
    - {description: occupancy, mark: {type: text, dy: 7, fontSize: 11, color: *muted, opacity: *if_room}, encoding: {<<: *tip, text: {field: occupancy}}}
