site_name: Fanline
strict: true
use_directory_urls: false # So that site/index.html works with no server.
hooks: [scripts/mkdocs_hooks.py]
extra_css: [site.css]
not_in_nav: /repository/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site loads nothing from any other host.
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As git hosts make anchors.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/griffe_constants.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - How-to:
      - how-to/celery.md
      - how-to/django.md
      - how-to/fastapi.md
      - how-to/filter.md
      - how-to/batch.md
      - how-to/ordering.md
      - how-to/priority.md
      - how-to/limits.md
      - how-to/schedules.md
      - how-to/jobs.md
      - how-to/tables.md
      - how-to/middleware.md
      - how-to/sentry.md
      - how-to/testing.md
      - how-to/extending.md
      - how-to/dashboard-page.md
  - Concepts:
      - concepts/topics.md
      - concepts/workers.md
      - concepts/timeouts.md
      - concepts/bursts.md
      - concepts/joins.md
      - concepts/scaling.md
      - concepts/guarantees.md
  - Operations:
      - operations/install.md
      - operations/running.md
      - operations/reports.md
      - operations/dead-letters.md
      - operations/changing.md
      - operations/late-bursts.md
      - operations/warming.md
      - operations/dashboard.md
      - operations/send-page.md
      - operations/monitoring.md
      - operations/troubleshooting.md
      - operations/admin.md
      - operations/kubernetes.md
      - operations/planning.md
      - operations/simulations.md
  - Backends:
      - backends/choosing.md
      - backends/sqlite.md
      - backends/postgres.md
      - backends/postgres-operations.md
      - backends/machines.md
      - backends/aws.md
      - backends/external-producers.md
      - backends/aws-limits.md
      - backends/capacity.md
      - backends/deploy.md
      - backends/lambda.md
      - backends/ecs.md
      - backends/services.md
      - backends/check.md
      - backends/stack.md
      - backends/platform.md
  - Push:
      - push/getting-started.md
      - push/providers.md
      - push/subscribers.md
      - push/moving-in.md
      - push/alerts.md
      - push/payloads.md
      - push/corrections.md
      - push/reports.md
      - push/serving.md
      - push/receipts.md
      - push/people.md
      - push/erasure.md
      - push/sandbox.md
      - push/delivery.md
      - push/refusals.md
      - push/push-api.md
  - Large items:
      - items/getting-started.md
      - items/how-it-works.md
      - items/running.md
      - items/compatibility.md
      - items/limits.md
      - items/experiment.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/settings.md
      - reference/admin.md
      - reference/testing.md
      - reference/push.md
      - reference/items.md
      - reference/extensions.md
  - glossary.md
  - About:
      - performance.md
      - comparison.md
      - architecture.md
      - decisions.md
